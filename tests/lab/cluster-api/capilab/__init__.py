"""Real Magnum and its Cluster API drivers, with stand-ins for what lies beyond them."""
