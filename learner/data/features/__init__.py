"""Feature hashing, n-grams and interactions as in Vowpal Wabbit, and the dense ids of the slots in use."""
