"""`dmPolicy: "pairing"`: a stranger is given a code, and may write once the operator has approved it."""
