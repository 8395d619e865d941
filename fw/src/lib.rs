//! The firmware: command queue, commands, capabilities and registers.
