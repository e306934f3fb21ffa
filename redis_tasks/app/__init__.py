"""The app that the library serves, and the interfaces through which a framework plugs in."""
