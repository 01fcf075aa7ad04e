//! Reads what `nvidia-smi`, `rocm-smi` and `amd-smi` print, and which of those devices a job may use. Pure.

use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;

/// The name comes last, because it may hold a comma.
pub(super) const NVIDIA_QUERY: &str = "--format=csv,noheader,nounits \
    --query-gpu=index,uuid,temperature.gpu,utilization.gpu,memory.used,memory.total,name";
pub(super) const AMD_QUERY: &str =
    "--showproductname --showtemp --showuse --showmeminfo vram --csv";
pub(super) const AMD_SMI_NAMES: &str = "static --asic --json";
pub(super) const AMD_SMI_FIGURES: &str = "metric --usage --temperature --mem-usage --json";

/// A GPU, or one die of an AMD module. In °C, percent and MiB; `None` where the driver does not tell.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
pub(super) struct Device {
    pub(super) index: u64,
    #[serde(skip)]
    uuid: Option<String>,
    pub(super) name: String,
    temperature: Option<u64>,
    utilization_percent: Option<u64>,
    pub(super) memory_usage: Option<u64>,
    pub(super) memory_total: Option<u64>,
}

/// A faulty GPU stays in the list, without figures: that is worth seeing.
pub(super) fn nvidia(output: &str, variable: impl Fn(&str) -> Option<String>) -> Vec<Device> {
    let rows = output.lines().filter_map(|line| {
        let mut fields = line.splitn(7, ',').map(str::trim);
        Some(Device {
            index: whole(fields.next()?)?,
            uuid: Some(fields.next()?.to_owned()),
            temperature: whole(fields.next()?),
            utilization_percent: whole(fields.next()?),
            memory_usage: whole(fields.next()?),
            memory_total: whole(fields.next()?),
            name: fields.next()?.to_owned(),
        })
    });
    let visible = variable("CUDA_VISIBLE_DEVICES");
    narrow(rows.collect(), visible, |_, device| device.index)
}

/// Columns are found by name: their order and their capitals differ between releases.
pub(super) fn amd(output: &str, variable: impl Fn(&str) -> Option<String>) -> Vec<Device> {
    // Warnings may come before the table.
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
        Some(Device {
            index: whole(field("device").strip_prefix("card")?)?,
            uuid: None,
            name: names.into_iter().filter(|it| is_name(it)).take(1).collect(),
            temperature: heat("edge").or_else(|| heat("junction")),
            utilization_percent: whole(field("GPU use (%)")),
            memory_usage: mebibytes("VRAM Total Used Memory (B)"),
            memory_total: mebibytes("VRAM Total Memory (B)"),
        })
    });
    narrow_amd(rows.collect(), variable)
}

/// The same from `amd-smi`, which takes the place of `rocm-smi`.
pub(super) fn amd_smi(
    names: &str,
    figures: &str,
    variable: impl Fn(&str) -> Option<String>,
) -> Vec<Device> {
    let figures = amd_smi_rows(figures);
    let device = |row: &Value| {
        let measured = figures.iter().find(|it| it["gpu"] == row["gpu"]);
        let figure = |path: &str| {
            let figure = measured?.pointer(path)?;
            whole(&figure.get("value").unwrap_or(figure).to_string())
        };
        let name = row["asic"]["market_name"].as_str().filter(|it| is_name(it));
        Some(Device {
            index: row["gpu"].as_u64()?,
            uuid: None,
            name: name.unwrap_or("AMD GPU").to_owned(),
            temperature: figure("/temperature/edge").or_else(|| figure("/temperature/hotspot")),
            utilization_percent: figure("/usage/gfx_activity"),
            memory_usage: figure("/mem_usage/used_vram"),
            memory_total: figure("/mem_usage/total_vram"),
        })
    };
    let devices = amd_smi_rows(names).iter().filter_map(device).collect();
    narrow_amd(devices, variable)
}

/// Warnings may come first. ROCm 6 prints a list, and ROCm 7 an object with that list.
fn amd_smi_rows(output: &str) -> Vec<Value> {
    let lines = output.lines().skip_while(|it| !it.starts_with(['[', '{']));
    let json: Value = serde_json::from_str(&String::from_iter(lines)).unwrap_or_default();
    let rows = json.get("gpu_data").unwrap_or(&json).as_array();
    rows.cloned().unwrap_or_default()
}

/// The MIG slices that `visible` names, from `nvidia-smi -L`. Only a slice's profile, such as
/// `3g.40gb`, tells its memory.
pub(super) fn slices(listing: &str, visible: &str) -> Vec<Device> {
    let (mut gpu, mut slices) = ((0, ""), Vec::new());
    for (what, uuid) in listing.lines().filter_map(|it| it.split_once(" (UUID: ")) {
        let uuid = uuid.trim_end().trim_end_matches(')');
        let is_named = |name: &str| name.starts_with("MIG-") && uuid.starts_with(name);
        if let Some((index, name)) = what.strip_prefix("GPU ").and_then(|it| it.split_once(": ")) {
            gpu = (whole(index).unwrap_or(0), name);
        } else if let Some(profile) = what.split_whitespace().nth(1)
            && visible.split(',').map(str::trim).any(is_named)
        {
            let gigabytes = profile.split('.').find_map(|it| it.split_once("gb"));
            slices.push(Device {
                index: gpu.0,
                uuid: Some(uuid.to_owned()),
                name: format!("{} MIG {profile}", gpu.1),
                temperature: None,
                utilization_percent: None,
                memory_usage: None,
                memory_total: gigabytes.and_then(|(size, _)| whole(size)?.checked_mul(1024)),
            });
        }
    }
    slices
}

fn narrow_amd(devices: Vec<Device>, variable: impl Fn(&str) -> Option<String>) -> Vec<Device> {
    let rocr = variable("ROCR_VISIBLE_DEVICES");
    // HIP reads CUDA's variable too, but SLURM sets that beside ROCR's to name the same devices.
    let cuda = variable("CUDA_VISIBLE_DEVICES").filter(|_| rocr.is_none());
    let hip = variable("HIP_VISIBLE_DEVICES").or(cuda);
    let devices = narrow(devices, rocr, |_, device| device.index);
    narrow(devices, hip, |position, _| position)
}

/// The programs list every GPU that they can open, also those of other jobs on the machine.
///
/// `visible` is read as CUDA does: indices or the beginnings of UUIDs, up to the first that names
/// no device. A UUID of a kind that was not listed, such as a MIG slice's, names no whole GPU
/// of NVIDIA's, and leaves all of AMD's.
fn narrow(
    devices: Vec<Device>,
    visible: Option<String>,
    number: fn(u64, &Device) -> u64,
) -> Vec<Device> {
    let Some(visible) = visible else {
        return devices;
    };
    let has_uuids = devices.iter().any(|device| device.uuid.is_some());
    let mut chosen = Vec::new();
    for name in visible.split(',').map(str::trim) {
        let is_uuid = name.starts_with("GPU-");
        if is_uuid && !has_uuids {
            return devices;
        }
        let is_named = |(position, device): &(u64, &Device)| match &device.uuid {
            Some(uuid) if is_uuid => uuid.starts_with(name),
            _ => name.parse() == Ok(number(*position, device)),
        };
        match (0..).zip(&devices).find(is_named) {
            Some((_, device)) if !chosen.contains(device) => chosen.push(device.clone()),
            _ => break,
        }
    }
    chosen
}

fn whole(text: &str) -> Option<u64> {
    let number = text.parse::<f64>().ok().filter(|it| *it >= 0.0)?;
    Some(number.round() as u64)
}

/// `nvidia-smi` puts the reason in brackets in place of any value that it lacks.
pub(super) fn is_name(text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    !text.is_empty() && !text.starts_with('[') && !text.contains("unknown") && !text.contains("n/a")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const NVIDIA: &str = "0, GPU-aa11, 61, 97, 70123, 97871, NVIDIA GH200 120GB, rev 2\r\n\
        Unable to determine the device handle for GPU1: 0000:0B:00.0: Unknown Error\n\
        2, GPU-bb22, 40, [N/A], [Insufficient Permissions], [Not Supported], NVIDIA A100\n\
        3, GPU-cc33, 0, 0, 0, 1, NVIDIA T4\n\
        Failed, for, one, reason, or, for, another\n";

    /// `settings` is like `A=1 B=2`, for variables that end in `_VISIBLE_DEVICES`.
    fn environment(settings: &str) -> impl Fn(&str) -> Option<String> {
        move |name| {
            let start = name.replace("_VISIBLE_DEVICES", "=");
            let value = settings.split(' ').find_map(|it| it.strip_prefix(&start));
            value.map(str::to_owned)
        }
    }

    fn indices(devices: Vec<Device>) -> Vec<u64> {
        devices.iter().map(|device| device.index).collect()
    }

    #[test]
    fn a_figure_that_nvidias_driver_withholds_is_missing_and_not_zero() {
        let expected = json!([
            {"index": 0, "name": "NVIDIA GH200 120GB, rev 2", "temperature": 61,
             "utilization_percent": 97, "memory_usage": 70123, "memory_total": 97871},
            {"index": 2, "name": "NVIDIA A100", "temperature": 40,
             "utilization_percent": null, "memory_usage": null, "memory_total": null},
        ]);
        assert_eq!(json!(nvidia(NVIDIA, |_| None)[..2]), expected);
        assert_eq!(nvidia("No devices were found\n", |_| None), []);
    }

    #[test]
    fn visible_devices_are_those_that_cuda_would_use() {
        for (settings, expected) in [
            ("", &[0, 2, 3][..]),
            ("CUDA=3,2", &[3, 2]),
            ("CUDA=0,2,-1,3", &[0, 2]),
            ("CUDA=GPU-cc33,GPU-a", &[3, 0]),
            ("CUDA=MIG-dd44", &[]),
            ("CUDA=0,0", &[0]),
            ("CUDA=", &[]),
            ("CUDA=NoDevFiles", &[]),
            ("CUDA=GPU-ee", &[]),
        ] {
            let found = indices(nvidia(NVIDIA, environment(settings)));
            assert_eq!(found, expected, "{settings}");
        }
    }

    #[test]
    fn amds_columns_are_found_in_old_and_new_releases() {
        let old = "device,Temperature (Sensor edge) (C),GPU use (%),VRAM Total Memory (B),\
            VRAM Total Used Memory (B),Card series,Card model\n\
            card0,31.0,0,2147483648,N/A,N/A,0x0b0c\n";
        let new = "WARNING: a device is in a low-power state\n\n\
            device,Temperature (Sensor edge) (C),Temperature (Sensor junction) (C),GPU use (%),\
            VRAM Total Memory (B),VRAM Total Used Memory (B),Card Series,Card Model\n\
            card3,N/A,54.6,82,4294967296,1048576,AMD Instinct MI300X,0x74a1\n\n";
        let expected = json!([
            [{"index": 0, "name": "0x0b0c", "temperature": 31,
              "utilization_percent": 0, "memory_usage": null, "memory_total": 2048}],
            [{"index": 3, "name": "AMD Instinct MI300X", "temperature": 55,
              "utilization_percent": 82, "memory_usage": 1, "memory_total": 4096}],
        ]);
        assert_eq!(json!([old, new].map(|it| amd(it, |_| None))), expected);
        assert_eq!(amd("Driver not initialized\n", |_| None), []);
    }

    #[test]
    fn only_the_jobs_own_mig_slice_is_listed() {
        let listing = "GPU 0: NVIDIA A100 80GB PCIe (UUID: GPU-aa11)\n\
            GPU 1: NVIDIA H200 (UUID: GPU-bb22)\n  \
            MIG 2g.35gb     Device  0: (UUID: MIG-cc33)\n  \
            MIG 1g.18gb+me  Device  1: (UUID: MIG-dd44)\n";
        let expected = json!([{"index": 1, "name": "NVIDIA H200 MIG 1g.18gb+me", "temperature": null,
            "utilization_percent": null, "memory_usage": null, "memory_total": 18432}]);
        assert_eq!(json!(slices(listing, "MIG-dd44")), expected);
        assert_eq!(slices(listing, ""), []);
    }

    #[test]
    fn amd_smi_is_read_in_the_forms_of_rocm_6_and_7() {
        let names = json!([0, 1].map(|gpu| json!({"gpu": gpu, "asic": {"market_name": "MI300X"}})));
        let figures = json!([{"gpu": 1, "usage": {"gfx_activity": {"value": 41, "unit": "%"}},
            "temperature": {"edge": "N/A", "hotspot": {"value": 55, "unit": "C"}},
            "mem_usage": {"total_vram": {"value": 196288, "unit": "MB"}, "used_vram": 283}}]);
        let expected = json!([{"index": 1, "name": "MI300X", "temperature": 55,
            "utilization_percent": 41, "memory_usage": 283, "memory_total": 196288}]);
        let forms: [fn(&Value) -> String; 2] = [Value::to_string, |rows| {
            format!("WARNING: no render group\n{:#}", json!({"gpu_data": rows}))
        }];
        for form in forms {
            let devices = amd_smi(&form(&names), &form(&figures), environment("ROCR=1"));
            assert_eq!(json!(devices), expected);
        }
        assert_eq!(amd_smi("", "", |_| None), []);
    }

    #[test]
    fn hip_counts_among_the_devices_that_rocr_leaves() {
        let output = "device,Card Series\ncard0,A\ncard1,A\ncard2,A\n";
        for (settings, expected) in [
            ("ROCR=1,2", &[1, 2][..]),
            ("ROCR=1,2 HIP=1", &[2]),
            ("HIP=1 CUDA=0", &[1]),
            ("CUDA=2", &[2]),
            ("ROCR=2 CUDA=2", &[2]),
            ("ROCR=0,GPU-00000000000000aa", &[0, 1, 2]),
        ] {
            let found = indices(amd(output, environment(settings)));
            assert_eq!(found, expected, "{settings}");
        }
    }
}
