"""The actors of one agent, and the Agent that supervises them."""
