"""What a model says, as frozen records that can be printed."""
