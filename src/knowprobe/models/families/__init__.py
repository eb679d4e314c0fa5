"""How masked, causal and seq2seq models are asked."""
