"""What the tests share. Every module here imports on every system."""
