"""One call: its session, its queries, the choice of a search path, and the vote."""
