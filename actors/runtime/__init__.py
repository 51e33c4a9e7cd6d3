"""What every actor is built from: mailboxes, replies, threads, turn slots and events."""
