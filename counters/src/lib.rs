//! Every counter of the card, with its width, wrap and clearing.
