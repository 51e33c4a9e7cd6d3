"""`trioclaw stress`: a real gateway under load and faults, audited from outside."""
