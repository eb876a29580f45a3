"""What commands share: taking sources in, running blocks, joining rows, checks and stacks."""
