"""What an answer means: settings, feature space, voting and scores. No I/O."""
