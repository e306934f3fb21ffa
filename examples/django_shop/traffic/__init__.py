"""Made-up work for `make serve`. The shop itself doesn't need this app."""
