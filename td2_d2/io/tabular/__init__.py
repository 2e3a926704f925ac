"""Reading and writing CSV files and spreadsheets."""
