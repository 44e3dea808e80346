//! The types of bsd/sys/event.h, under nix's names.

bitflags::bitflags! {
    #[derive(Clone, Copy)]
    pub struct EvFlags: u16 {
        const EV_ADD = 0x1;
        const EV_DELETE = 0x2;
        const EV_ONESHOT = 0x10;
        const EV_UDATA_SPECIFIC = 0x100;
    }

    #[derive(Clone, Copy)]
    pub struct FilterFlag: u32 {
        const NOTE_TRIGGER = 0x0100_0000;
        const NOTE_EXIT = 0x8000_0000;
    }
}

#[allow(non_camel_case_types)]
#[derive(Clone, Copy, PartialEq)]
pub enum EventFilter {
    EVFILT_PROC,
    EVFILT_SIGNAL,
    EVFILT_USER,
}

#[derive(Clone, Copy)]
pub struct KEvent {
    pub(crate) ident: usize,
    pub(crate) filter: EventFilter,
    pub(crate) flags: EvFlags,
    pub(crate) fflags: FilterFlag,
    udata: isize,
}

impl KEvent {
    pub fn new(
        ident: usize,
        filter: EventFilter,
        flags: EvFlags,
        fflags: FilterFlag,
        _data: isize,
        udata: isize,
    ) -> Self {
        Self { ident, filter, flags, fflags, udata }
    }

    pub fn ident(&self) -> usize {
        self.ident
    }

    pub fn udata(&self) -> isize {
        self.udata
    }

    /// What `knote_fdfind` compares.
    pub(crate) fn key(&self) -> (usize, u8, Option<isize>) {
        let udata = self.flags.contains(EvFlags::EV_UDATA_SPECIFIC).then_some(self.udata);
        (self.ident, self.filter as u8, udata)
    }
}
