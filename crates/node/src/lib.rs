//! What a machine is and how it is: its inventory, its stacks, its health, and the supervised child
//! processes through which NVIDIA's libraries are called.

pub mod child;
pub mod health;
pub mod host;
pub mod inventory;
pub mod stack;
pub mod worker_user;
