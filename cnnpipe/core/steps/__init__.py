"""What turns maps into maps, one module a kind of step."""
