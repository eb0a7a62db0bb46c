"""Topic models: latent Dirichlet allocation, by collapsed Gibbs sampling or by online variational Bayes."""
