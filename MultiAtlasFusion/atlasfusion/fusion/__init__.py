"""From warped atlases to votes, and from votes to labels."""
