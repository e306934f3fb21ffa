"""Everything that touches Django's database connections."""
