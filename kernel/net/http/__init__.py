"""HTTP as such: requests, responses, origins and the console's files."""
