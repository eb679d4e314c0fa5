"""The forward passes that no stock class has, built from stock layers."""
