"""For an error that no rule knows: plainer and plainer spellings of the history, until upstream accepts one."""
