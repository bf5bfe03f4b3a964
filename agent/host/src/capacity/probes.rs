//! Asks the running machine what no file tells: whether a filesystem still takes a write, and what
//! each NVMe controller says of its health.
//!
//! Either can hang for good, so each question has a thread of its own, and one that has not been
//! answered is not asked again.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use nix::libc;
use plimsoll_core::capacity::{DiskReading, DiskTrouble, HealthReadings, UnwritableFilesystem};

use super::sysroot::Sysroot;
use super::{InventoryPaths, devices, filesystems};

/// Between two questions to one device.
const INTERVAL: Duration = Duration::from_secs(60);
/// After this a write counts as hanging, until it ends.
const PATIENCE: Duration = Duration::from_secs(10);
/// A full disk, or a filesystem that has no unnamed files, is no fault of the hardware.
const DEVICE_ERRORS: [i32; 3] = [libc::EIO, libc::EROFS, libc::EUCLEAN];

/// `NVME_IOCTL_ADMIN_CMD`, and the size of its `struct nvme_passthru_cmd` in 32-bit words: see
/// <https://github.com/torvalds/linux/blob/v6.12/include/uapi/linux/nvme_ioctl.h>.
const ADMIN_COMMAND: u32 = 0xc048_4e41;
const COMMAND_WORDS: usize = 18;
const GET_LOG_PAGE: u32 = 0x02;
const HEALTH_LOG: u32 = 0x02;
const HEALTH_LOG_BYTES: u32 = 512;

/// For a write, the byte means nothing.
type Answer = io::Result<u8>;

/// The questions that have been asked, by the path that each is about.
#[derive(Default)]
pub struct DeviceProbes(BTreeMap<String, Probe>);

struct Probe {
    asked_at: Instant,
    pending: Option<Receiver<Answer>>,
    /// `None` while it hangs.
    answer: Option<Answer>,
}

impl DeviceProbes {
    /// Asks what is due, and adds every latest answer. It writes only if it `may_write`.
    pub fn add_to(
        &mut self,
        readings: &mut HealthReadings,
        paths: InventoryPaths,
        may_write: bool,
    ) {
        let mut places = filesystems::places(paths);
        places.retain(|it| may_write && !it.is_read_only);
        let controllers = devices::nvme_controllers(&Sysroot::new(None)).unwrap_or_default();

        for place in &places {
            self.ask(&place.directory, write_block);
        }
        for name in &controllers {
            self.ask(&format!("/dev/{name}"), critical_warning);
        }

        for place in places {
            let why = match self.answer(&place.directory) {
                None => format!("has not finished a write within {} s", PATIENCE.as_secs()),
                Some(Err(error)) if is_the_devices(error) => format!("takes no write: {error}"),
                Some(_) => continue,
            };
            readings.unwritable.push(UnwritableFilesystem {
                device: place.device,
                directory: place.directory,
                why,
            });
        }

        // Only root may ask. A controller that hangs is reset by its driver, or called dead.
        for name in controllers {
            if let Some(Ok(bits @ 1..)) = self.answer(&format!("/dev/{name}")) {
                let trouble = DiskTrouble::CriticalWarning(*bits);
                readings.disks.push(DiskReading { name, trouble });
            }
        }
    }

    fn ask(&mut self, path: &str, question: fn(&Path) -> Answer) {
        let last = self.0.get(path);
        if last.is_some_and(|it| it.pending.is_some() || it.asked_at.elapsed() < INTERVAL) {
            return;
        }

        let (sender, receiver) = mpsc::channel();
        let owned = path.to_owned();
        let thread = std::thread::Builder::new();
        let started = thread.spawn(move || drop(sender.send(question(owned.as_ref()))));

        let probe = Probe {
            asked_at: Instant::now(),
            pending: Some(receiver),
            answer: started.err().map(Err),
        };
        self.0.insert(path.into(), probe);
    }

    /// Waits for the rest of its patience.
    fn answer(&mut self, path: &str) -> Option<&Answer> {
        let probe = self.0.get_mut(path)?;
        if let Some(receiver) = probe.pending.take() {
            match receiver.recv_timeout(PATIENCE.saturating_sub(probe.asked_at.elapsed())) {
                Ok(answer) => probe.answer = Some(answer),
                Err(RecvTimeoutError::Timeout) => probe.pending = Some(receiver),
                Err(RecvTimeoutError::Disconnected) => {}
            }
        }
        probe.answer.as_ref()
    }
}

fn is_the_devices(error: &io::Error) -> bool {
    error
        .raw_os_error()
        .is_some_and(|it| DEVICE_ERRORS.contains(&it))
}

/// The file has no name, so not even a crash leaves it behind. Since Linux 6.12 an ext4 that has
/// failed is still listed as `rw`, and only a write tells.
fn write_block(directory: &Path) -> Answer {
    let mut options = File::options();
    options
        .write(true)
        .mode(0o600)
        .custom_flags(libc::O_TMPFILE);

    let mut file = options.open(directory)?;
    file.write_all(&[1; 512])?;
    file.sync_all().map(|()| 0)
}

/// The first byte of the controller's health log.
#[expect(unsafe_code, reason = "only an ioctl reads the log")]
fn critical_warning(device: &Path) -> Answer {
    let device = File::open(device)?;
    let mut log = [0_u8; HEALTH_LOG_BYTES as usize];
    let address = log.as_mut_ptr() as u64;

    // Both architectures are little-endian.
    let mut command = [0_u32; COMMAND_WORDS];
    command[0] = GET_LOG_PAGE;
    command[1] = u32::MAX; // every namespace
    [command[6], command[7]] = [address as u32, (address >> 32) as u32];
    command[9] = HEALTH_LOG_BYTES;
    command[10] = HEALTH_LOG | (HEALTH_LOG_BYTES / 4 - 1) << 16;

    // SAFETY: `command` has the size that the request names, and points at `log` with its length.
    // Both outlive the call, which changes nothing on the device.
    let status =
        unsafe { libc::ioctl(device.as_raw_fd(), ADMIN_COMMAND as _, command.as_mut_ptr()) };
    match status {
        0 => Ok(log[0]),
        ..0 => Err(io::Error::last_os_error()),
        _ => Err(io::ErrorKind::Unsupported.into()),
    }
}
