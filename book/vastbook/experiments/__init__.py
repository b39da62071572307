"""The book's experiment plans, measurements and claims."""
