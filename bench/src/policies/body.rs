//! The request that a head is shown for a job.

use otela_common::stir;

use super::work::Job;

/// Equal block ids become equal text. A block has three to five bytes a token, so that a policy
/// which counts bytes is as wrong about tokens as it would be with real text.
pub(super) fn write(body: &mut Vec<u8>, request: usize, job: &Job, block_tokens: u32) {
    body.clear();
    body.extend(br#"{"model":"m","stream":true,"messages":[{"role":"user","content":""#);
    let unique = (0..).map(|block: u64| stir(!(request as u64) ^ block << 32));
    let mut left = job.prompt_tokens;
    for id in job.blocks.iter().map(|id| stir(*id)).chain(unique) {
        let tokens = left.min(block_tokens);
        let bytes = tokens as usize * (24 + id as usize % 17) / 8;
        body.extend(&format!("{id:016x}").repeat(bytes.div_ceil(16)).as_bytes()[..bytes]);
        left -= tokens;
        if left == 0 {
            break;
        }
    }
    body.extend(br#""}]}"#);
}
