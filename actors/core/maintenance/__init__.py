"""What a cleanup may remove, and when it may go on."""
