"""Images of any size, read and written a window at a time, and the masks that label their pixels."""
