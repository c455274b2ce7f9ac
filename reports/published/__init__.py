"""Published figures, and the tables that compare measured ones with them."""
