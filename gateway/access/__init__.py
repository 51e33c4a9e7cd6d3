"""Who may do what: tokens, scopes, device signatures and the audit log."""
