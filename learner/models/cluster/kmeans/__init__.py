"""k-means: seeding by k-means||, and Lloyd's iteration with Hamerly's and Elkan's bounds."""
