"""The sender's side: declaring tasks, sending jobs, and following them."""
