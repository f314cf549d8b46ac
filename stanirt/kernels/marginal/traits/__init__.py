"""The kernel that integrates up to three latent traits out on a grid."""
