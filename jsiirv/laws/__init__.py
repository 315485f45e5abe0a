"""The contract that every law keeps, its public methods, and every kind of law but the sum of terms."""
