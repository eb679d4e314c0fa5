"""From run folders to the standings and pages of a leaderboard."""
