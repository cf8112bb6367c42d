"""Lightning loggers that continue across a resume."""
