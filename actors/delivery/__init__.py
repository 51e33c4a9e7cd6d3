"""The outbox: effects that leave a session after the commit that records them."""
