//! Tight loops for `cargo xtask bench`, which builds this with optimisation: `load WORK COUNT [ADDRESS]`.

use std::{
    env,
    error::Error,
    fs::{self, File},
    io::{self, Read, Write},
    net::{TcpListener, TcpStream},
    process::Command,
    thread,
    time::{Duration, Instant},
};

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [work, count, address @ ..] = arguments.as_slice() else { return Err("too few arguments".into()) };
    let count: u64 = count.parse()?;
    match (work.as_str(), address) {
        ("files", []) => (0..count).try_for_each(create_and_delete)?,
        ("processes", []) => (0..count).try_for_each(|_| fork_and_exec())?,
        ("stall", []) => println!("{}", stall()?),
        ("connections", [address]) => (0..count).try_for_each(|_| download(address, 1))?,
        ("own-connections", []) => connect_to_self(count)?,
        ("megabytes", [address]) => download(address, count << 20)?,
        _ => return Err("unknown work".into()),
    }
    Ok(())
}

fn create_and_delete(number: u64) -> io::Result<()> {
    let name: String = format!("file-{number}");
    File::create(&name)?.write_all(b"content\n")?;
    fs::remove_file(name)
}

fn fork_and_exec() -> io::Result<()> {
    Command::new("/bin/true").status()?.success().then_some(()).ok_or(io::ErrorKind::Other.into())
}

/// Opens `data` for writing, and the `small-*` files meanwhile. Gives the longest of those opens, as a share of the first.
fn stall() -> io::Result<f64> {
    let time = |name: &str| {
        let start = Instant::now();
        File::options().write(true).open(name).map(|_| start.elapsed())
    };
    let names = fs::read_dir(".")?.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    let mut small = Vec::from_iter(names.filter(|name| name.starts_with("small-")));
    let (large, mut longest) = (thread::spawn(move || time("data")), Duration::ZERO);
    while !large.is_finished() {
        longest = longest.max(time(&small.pop().ok_or(io::Error::other("too few small files"))?)?);
        thread::sleep(Duration::from_millis(2));
    }
    Ok(longest.div_duration_f64(large.join().expect("it does not panic")?))
}

fn connect_to_self(count: u64) -> io::Result<()> {
    let server = TcpListener::bind("127.0.0.1:0")?;
    let address = server.local_addr()?;
    (0..count).try_for_each(|_| {
        TcpStream::connect(address)?.write_all(b"?")?;
        server.accept()?.0.read_exact(&mut [0])
    })
}

/// The server reads a length and sends that many bytes.
fn download(address: &str, length: u64) -> io::Result<()> {
    let mut server: TcpStream = TcpStream::connect(address)?;
    server.write_all(&length.to_le_bytes())?;
    let mut buffer: Vec<u8> = vec![0; length.min(1 << 16) as usize];
    (0..length / buffer.len() as u64).try_for_each(|_| server.read_exact(&mut buffer))
}
