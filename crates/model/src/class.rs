//! What kind of trouble something is: one list for self-test failures, Xids and pasted errors.

crate::words! {
    /// The nature of a failure. It says what went wrong, not whose fault it is.
    pub enum Class {
        /// The call succeeded and the output is wrong.
        WrongResult,
        Crash,
        Hang,
        OutOfMemory,
        /// The size is beyond what the library takes.
        ShapeLimit,
        /// Libraries, or parts of one, that do not belong together.
        LibraryMismatch,
        LibraryMissing,
        LibraryBug,
        /// The build has no code for this GPU.
        ArchUnsupported,
        DriverTooOld,
        /// The driver's libraries and its kernel module differ.
        DriverMismatch,
        DriverFault,
        FabricManager,
        ContainerGpuAccess,
        HardwareFault,
        AppBug,
        Harmless,
        Unknown,
        // Classes are stored by their places, so new ones go last.
        /// Nodes cannot reach each other, over sockets or RDMA.
        Network,
        /// Another process of the job ended first.
        PeerFailed,
        /// A limit of the host or container, such as locked memory or the size of /dev/shm.
        HostLimit,
        /// The scheduler does not know the GPUs, or refused or ended the job.
        Scheduler,
    }
}

impl Class {
    /// Whether the job lacked room, which says nothing against a GPU or a library.
    pub fn is_shortage(self) -> bool {
        matches!(self, Self::OutOfMemory | Self::HostLimit)
    }
}
