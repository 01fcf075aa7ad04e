//! Images for prompts, as parts of a chat message: random ones, and those that a record names.

use std::io::{self, Write};
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use flate2::write::ZlibEncoder;
use flate2::{Compression, Crc};
use serde_json::{Value, json};

use crate::error::{Context, Result};

const MAX_FILE_MIB: u64 = 32;

/// A grey PNG of noise, which has one byte a pixel and is like no other.
#[derive(Clone, Copy, Debug)]
pub(super) struct Noise {
    pub(super) width: u32,
    pub(super) height: u32,
    pub(super) seed: u64,
}

impl Noise {
    pub(super) fn part(self) -> Value {
        let png = self.png().expect("writing to memory cannot fail");
        inline("png", &png)
    }

    fn png(self) -> io::Result<Vec<u8>> {
        let mut random = fastrand::Rng::with_seed(self.seed);
        let mut pixels = ZlibEncoder::new(Vec::new(), Compression::none());
        // A row begins with the number of its filter, which stays zero.
        let mut row = vec![0; 1 + self.width as usize];
        for _ in 0..self.height {
            random.fill(&mut row[1..]);
            pixels.write_all(&row)?;
        }
        let size = [self.width, self.height].map(u32::to_be_bytes).concat();
        let eight_bit_grey = [8, 0, 0, 0, 0];
        let mut png = b"\x89PNG\r\n\x1a\n".to_vec();
        for (name, data) in [
            (b"IHDR", [&size[..], &eight_bit_grey].concat()),
            (b"IDAT", pixels.finish()?),
            (b"IEND", Vec::new()),
        ] {
            let mut sum = Crc::new();
            sum.update(name);
            sum.update(&data);
            let (length, sum) = ((data.len() as u32).to_be_bytes(), sum.sum().to_be_bytes());
            for piece in [&length[..], name, &data, &sum] {
                png.extend_from_slice(piece);
            }
        }
        Ok(png)
    }
}

/// A URL is left for the engine to fetch, and a path counts from `folder`. Only a file that is an image
/// is sent, since prompts often come from strangers.
pub(super) fn named(name: &str, folder: &Path) -> Result<Value> {
    if name.starts_with("data:") || name.contains("://") {
        return Ok(linked(name.to_owned()));
    }
    let doing = format!("cannot read the image {name:?}");
    let path = Some(folder.join(name)).filter(|path| path.is_file());
    let path = path.context("there is no such file").context(&doing)?;
    let bytes = otela_common::read_up_to(MAX_FILE_MIB, &path).context(&doing)?;
    let kind = match bytes[..] {
        [0x89, b'P', b'N', b'G', ..] => Some("png"),
        [0xFF, 0xD8, 0xFF, ..] => Some("jpeg"),
        [b'G', b'I', b'F', b'8', ..] => Some("gif"),
        _ => (bytes.get(8..12) == Some(b"WEBP")).then_some("webp"),
    };
    let kind = kind.context("it is no PNG, JPEG, GIF or WebP file");
    Ok(inline(kind.context(doing)?, &bytes))
}

fn inline(kind: &str, bytes: &[u8]) -> Value {
    let mut url = format!("data:image/{kind};base64,");
    BASE64_STANDARD.encode_string(bytes, &mut url);
    linked(url)
}

fn linked(url: String) -> Value {
    json!({"type": "image_url", "image_url": {"url": url}})
}
