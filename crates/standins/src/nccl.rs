//! A stand-in for libnccl. Ranks pass messages as files, and work is done before its call returns.

use std::{
    cell::RefCell, collections::BTreeMap, ffi::c_char, fs, path::PathBuf, process, thread,
    time::Duration,
};

use crate::{
    call::exports,
    device::{self, Address},
    error::{Error, Result},
    script,
    tensor::{Number, Tensor},
    work::Work,
};

#[repr(C)]
struct UniqueId([u8; 128]);

struct Communicator {
    group: u32,
    rank: usize,
    /// Each rank's place in the script.
    devices: Vec<usize>,
    /// How many messages it has sent to each rank, and received from each.
    counts: RefCell<BTreeMap<(usize, bool), u64>>,
}

thread_local! {
    /// What a group of calls is to receive: where, how many values, and from whom.
    static RECEIVES: RefCell<Vec<(Tensor, usize, usize, &'static Communicator)>> = RefCell::default();
}

impl Communicator {
    fn next_file(&self, peer: usize, sends: bool) -> PathBuf {
        let (from, to) = if sends { (self.rank, peer) } else { (peer, self.rank) };
        let count =
            *self.counts.borrow_mut().entry((peer, sends)).and_modify(|it| *it += 1).or_default();
        script::scratch().join(format!("nccl-{}-{from}-{to}-{count}", self.group))
    }

    fn send(&self, to: usize, bytes: &[u8]) {
        let file = self.next_file(to, true);
        let draft = file.with_extension("draft");
        fs::write(&draft, bytes).and_then(|()| fs::rename(&draft, file)).expect("the rig's folder");
    }

    /// As the real one does, it waits for ever for a rank that has died.
    fn receive(&self, from: usize) -> Vec<u8> {
        let file = self.next_file(from, false);
        loop {
            match fs::read(&file) {
                Ok(bytes) => {
                    return fs::remove_file(file).map(|()| bytes).expect("the rig's folder");
                }
                Err(_) => thread::sleep(Duration::from_millis(1)),
            }
        }
    }

    fn send_values(&self, to: usize, from: Tensor, count: usize) -> Result {
        let bytes = device::lock().memory(from.0, count * from.1.bytes())?.to_vec();
        self.send(to, &bytes);
        Ok(())
    }

    /// Takes a message over its link, which is where the script's faults strike.
    fn receive_values(&self, op: &str, from: usize, to: Tensor, count: usize) -> Result {
        let mut ends = [from, self.rank].map(|rank| self.devices[rank]);
        ends.sort_unstable();
        let work = Work::on_gpu("nccl", count).fact("op", op).fact("ranks", self.devices.len());
        let work = work.fact("link", format!("{}-{}", ends[0], ends[1])).start()?;
        device::lock().memory(to.0, count * to.1.bytes())?.copy_from_slice(&self.receive(from));
        let wrong = to.skip(count / 2);
        if work.errs() { wrong.write(&[wrong.read(1)?[0] + 1.0]) } else { Ok(()) }
    }

    /// `part` gives what each rank is to add up.
    fn reduce(&self, op: &str, part: impl Fn(usize) -> Tensor, to: Tensor, count: usize) -> Result {
        (0..self.devices.len()).try_for_each(|peer| self.send_values(peer, part(peer), count))?;
        let mut sums = vec![0.0; count];
        for peer in 0..self.devices.len() {
            self.receive_values(op, peer, to, count)?;
            sums.iter_mut().zip(to.read(count)?).for_each(|(sum, value)| *sum += value);
        }
        to.write(&sums)
    }
}

fn tensor(address: Address, data: i32) -> Result<Tensor> {
    let number = [Number::F16, Number::F32, Number::F64, Number::Bf16].get((data - 6) as usize);
    Ok(Tensor(address, *number.ok_or(Error::Invalid)?))
}

#[unsafe(no_mangle)]
extern "C" fn ncclGetErrorString(_code: i32) -> *const c_char {
    c"a stand-in's error".as_ptr()
}

exports! {
    fn ncclGetUniqueId(id: &mut UniqueId) {
        id.0[..4].copy_from_slice(&process::id().to_ne_bytes());
    }
    fn ncclCommInitRank(made: &mut *mut Communicator, ranks: i32, id: UniqueId, rank: i32) {
        let (group, device) = (u32::from_ne_bytes(id.0.as_chunks().0[0]), device::lock().device()?);
        let mut it = Communicator { group, rank: rank as usize, devices: vec![], counts: RefCell::default() };
        (0..ranks as usize).for_each(|peer| it.send(peer, &[device as u8]));
        it.devices = (0..ranks as usize).map(|peer| it.receive(peer)[0].into()).collect();
        let is_duplicate = it.devices.iter().filter(|&&other| other == device).count() > 1;
        crate::error::require(!is_duplicate || std::env::var_os("NCCL_HOSTID").is_some(), Error::Status(5))?;
        *made = Box::into_raw(Box::new(it));
    }
    fn ncclAllReduce(from: Address, to: Address, count: usize, data: i32, _op: i32, it: &Communicator, _stream: usize) {
        let from = tensor(from, data)?;
        it.reduce("all-reduce", |_| from, tensor(to, data)?, count)?;
    }
    fn ncclReduceScatter(from: Address, to: Address, count: usize, data: i32, _op: i32, it: &Communicator, _stream: usize) {
        let from = tensor(from, data)?;
        it.reduce("reduce-scatter", |peer| from.skip(peer * count), tensor(to, data)?, count)?;
    }
    fn ncclAllGather(from: Address, to: Address, count: usize, data: i32, it: &Communicator, _stream: usize) {
        let (from, to, mut peers) = (tensor(from, data)?, tensor(to, data)?, 0..it.devices.len());
        peers.clone().try_for_each(|peer| it.send_values(peer, from, count))?;
        peers.try_for_each(|peer| it.receive_values("all-gather", peer, to.skip(peer * count), count))?;
    }
    fn ncclGroupStart() {}
    fn ncclSend(from: Address, count: usize, data: i32, peer: i32, it: &Communicator, _stream: usize) {
        it.send_values(peer as usize, tensor(from, data)?, count)?;
    }
    fn ncclRecv(to: Address, count: usize, data: i32, peer: i32, it: &'static Communicator, _stream: usize) {
        let to = tensor(to, data)?;
        RECEIVES.with_borrow_mut(|all| all.push((to, count, peer as usize, it)));
    }
    fn ncclGroupEnd() {
        for (to, count, peer, it) in RECEIVES.take() {
            it.receive_values("receive", peer, to, count)?;
        }
    }
}
