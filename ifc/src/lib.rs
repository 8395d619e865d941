//! The mlx5 binary interface as types.
