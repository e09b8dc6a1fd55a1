"""What fitting gives: tables and plots in the user's terms."""
