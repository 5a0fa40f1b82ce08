"""The experiments of Topological Uncertainty (Lacombe, Ike, Carrière, Chazal, Glisse and Umeda, 2021)."""
