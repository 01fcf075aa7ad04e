//! What each GPU is doing just now, from the vendors' own programs.

use serde::Serialize;

use super::gpus::{MAX_GPUS, is_name, only_visible, run};

const NVIDIA: &str = "--query-gpu=index,name,temperature.gpu,utilization.gpu,memory.used,memory.total \
    --format=csv,noheader,nounits";
const AMD: &str = "--showproductname --showtemp --showuse --showmeminfo vram --csv";

/// In degrees Celsius, percent and MiB. `None` where the driver does not tell.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub(super) struct GpuLoad {
    index: u64,
    name: String,
    temperature: Option<u64>,
    utilization_percent: Option<u64>,
    memory_usage: Option<u64>,
    memory_total: Option<u64>,
}

pub(super) async fn measure() -> Vec<GpuLoad> {
    let variable = |name| std::env::var(name).unwrap_or_default();
    let (mut gpus, mut visible) = (
        nvidia(&run("nvidia-smi", NVIDIA).await),
        "CUDA_VISIBLE_DEVICES",
    );
    if gpus.is_empty() {
        (gpus, visible) = (amd(&run("rocm-smi", AMD).await), "ROCR_VISIBLE_DEVICES");
    }
    let mut gpus = only_visible(gpus, &variable(visible));
    gpus.truncate(MAX_GPUS);
    gpus
}

fn whole(text: &str) -> Option<u64> {
    let number = text.trim().parse::<f64>().ok().filter(|it| *it >= 0.0)?;
    Some(number.round() as u64)
}

/// A faulty GPU stays in the list, without figures: that is worth seeing.
pub(super) fn nvidia(output: &str) -> Vec<GpuLoad> {
    let rows = output.lines().filter_map(|line| {
        let (index, rest) = line.split_once(',')?;
        let mut fields = rest.rsplitn(5, ',');
        Some(GpuLoad {
            index: whole(index)?,
            memory_total: whole(fields.next()?),
            memory_usage: whole(fields.next()?),
            utilization_percent: whole(fields.next()?),
            temperature: whole(fields.next()?),
            name: fields.next()?.trim().to_owned(),
        })
    });
    rows.collect()
}

/// Each die of a module is a card of its own here, with its own heat and load.
pub(super) fn amd(output: &str) -> Vec<GpuLoad> {
    let mut lines = output.lines().skip_while(|it| !it.starts_with("device,"));
    let header = lines.next().unwrap_or_default();
    let rows = lines.filter_map(|line| {
        let field = |column: &str| {
            let mut fields = header.split(',').zip(line.split(','));
            let found = fields.find(|(name, _)| name.trim().eq_ignore_ascii_case(column));
            found.map_or("", |(_, value)| value.trim())
        };
        let heat = |sensor| whole(field(&format!("Temperature (Sensor {sensor}) (C)")));
        let mebibytes = |column| whole(field(column)).map(|bytes| bytes >> 20);
        let names = [field("Card series"), field("Card model"), "AMD GPU"];
        Some(GpuLoad {
            index: whole(field("device").strip_prefix("card")?)?,
            name: names.into_iter().filter(|it| is_name(it)).take(1).collect(),
            temperature: heat("edge").or_else(|| heat("junction")),
            utilization_percent: whole(field("GPU use (%)")),
            memory_usage: mebibytes("VRAM Total Used Memory (B)"),
            memory_total: mebibytes("VRAM Total Memory (B)"),
        })
    });
    rows.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(gpus: Vec<GpuLoad>) -> Vec<(u64, String, [Option<u64>; 4])> {
        let show = |it: GpuLoad| {
            let figures = [
                it.temperature,
                it.utilization_percent,
                it.memory_usage,
                it.memory_total,
            ];
            (it.index, it.name, figures)
        };
        gpus.into_iter().map(show).collect()
    }

    #[test]
    fn a_figure_that_a_driver_withholds_is_missing_and_not_zero() {
        let output = "0, NVIDIA H100, rev 2, 61, 97, 70123, 81559\r\n\
            1, NVIDIA GB10, 40, [N/A], [N/A], [N/A]\n\
            Failed, for, one, reason, or, another\n";
        let expected = [
            (
                0,
                "NVIDIA H100, rev 2".to_owned(),
                [61, 97, 70123, 81559].map(Some),
            ),
            (1, "NVIDIA GB10".to_owned(), [Some(40), None, None, None]),
        ];
        assert_eq!(shown(nvidia(output)), expected);

        let output = "WARNING: a device is in a low-power state\n\n\
            device,Temperature (Sensor edge) (C),Temperature (Sensor junction) (C),GPU use (%),\
            VRAM Total Memory (B),VRAM Total Used Memory (B),Card Series\n\
            card3,N/A,54.6,82,4294967296,1048576,AMD Instinct MI300X\n\n";
        let expected = (
            3,
            "AMD Instinct MI300X".to_owned(),
            [55, 82, 1, 4096].map(Some),
        );
        assert_eq!(shown(amd(output)), [expected]);
    }
}
