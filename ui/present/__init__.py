"""What the front ends say, as data. Pure functions of domain types, whose text each front end must escape."""
