"""The figures, tables and sentences of the book's pages."""
