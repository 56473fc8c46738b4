"""The one EM loop, and what it carries."""
