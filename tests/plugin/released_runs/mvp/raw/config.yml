!!python/object:mvp_nerfstudio.plugin.trainer.MVPTrainerConfig
_target: !!python/name:mvp_nerfstudio.plugin.trainer.MVPTrainer ''
data: null
experiment_name: scene
found_in: null
gradient_accumulation_steps: {}
load_checkpoint: null
load_config: null
load_dir: null
load_scheduler: true
load_step: null
log_gradients: false
logging: !!python/object:nerfstudio.configs.base_config.LoggingConfig
  local_writer: !!python/object:nerfstudio.configs.base_config.LocalWriterConfig
    _target: !!python/name:nerfstudio.utils.writer.LocalWriter ''
    enable: false
    max_log_size: 10
    stats_to_track: !!python/tuple
    - !!python/object/apply:nerfstudio.utils.writer.EventName
      - Train Iter (time)
    - !!python/object/apply:nerfstudio.utils.writer.EventName
      - Train Rays / Sec
    - !!python/object/apply:nerfstudio.utils.writer.EventName
      - Test PSNR
    - !!python/object/apply:nerfstudio.utils.writer.EventName
      - Vis Rays / Sec
    - !!python/object/apply:nerfstudio.utils.writer.EventName
      - Test Rays / Sec
    - !!python/object/apply:nerfstudio.utils.writer.EventName
      - ETA (time)
  max_buffer_size: 20
  profiler: none
  relative_log_dir: !!python/object/apply:pathlib.PosixPath []
  steps_per_log: 10
machine: !!python/object:nerfstudio.configs.base_config.MachineConfig
  device_type: cpu
  dist_url: auto
  machine_rank: 0
  num_devices: 1
  num_machines: 1
  seed: 42
max_num_iterations: null
method_name: mvp
mixed_precision: false
optimizers: {}
output_dir: !!python/object/apply:pathlib.PosixPath
- /
- home
- example
- outputs
pipeline: !!python/object:mvp_nerfstudio.plugin.pipeline.MVPPipelineConfig
  _target: !!python/name:mvp_nerfstudio.plugin.pipeline.MVPPipeline ''
  datamanager: !!python/object:mvp_nerfstudio.plugin.datamanager.MVPDataManagerConfig
    _target: !!python/name:mvp_nerfstudio.plugin.datamanager.MVPDataManager ''
    cache_images: gpu
    cache_images_type: float32
    camera_res_scale_factor: 1.0
    data: !!python/object/apply:pathlib.PosixPath
    - /
    - home
    - example
    - scene
    dataparser: !!python/object:mvp_nerfstudio.plugin.parser.CaptureParserConfig
      _target: !!python/name:mvp_nerfstudio.plugin.parser.CaptureParser ''
      auto_scale_poses: true
      center_method: poses
      data: !!python/object/apply:pathlib.PosixPath []
      depth_unit_scale_factor: 0.001
      downscale_factor: null
      eval_interval: 8
      eval_mode: fraction
      load_3D_points: false
      mask_color: null
      orientation_method: up
      scale_factor: 1.0
      scene_scale: 1.0
      train_split_fraction: 0.9
    eval_image_indices: !!python/tuple
    - 0
    eval_num_images_to_sample_from: -1
    eval_num_times_to_repeat_images: -1
    fps_reset_every: 100
    images_on_gpu: false
    input_resolution: 80
    masks_on_gpu: false
    max_thread_workers: null
    num_views: 8
    resolution: 960
    run_dir: !!python/object/apply:pathlib.PosixPath
    - /
    - home
    - example
    - outputs
    - scene
    - mvp
    - raw
    train_cameras_sampling_seed: 42
    train_cameras_sampling_strategy: random
  model: !!python/object:mvp_nerfstudio.plugin.model.MVPModelConfig
    _target: !!python/name:mvp_nerfstudio.plugin.model.MVPModel ''
    collider_params:
      far_plane: 6.0
      near_plane: 2.0
    enable_collider: true
    eval_num_rays_per_chunk: 4096
    loss_coefficients:
      rgb_loss_coarse: 1.0
      rgb_loss_fine: 1.0
    max_gaussians: null
    output: raw
    prompt: null
    sh_degree: null
    weights: packaged
project_name: nerfstudio-project
prompt: null
relative_model_dir: !!python/object/apply:pathlib.PosixPath
- nerfstudio_models
save_only_latest_checkpoint: true
start_paused: false
steps_per_eval_all_images: 0
steps_per_eval_batch: 500
steps_per_eval_image: 500
steps_per_save: 1000
timestamp: raw
use_grad_scaler: false
viewer: !!python/object:nerfstudio.configs.base_config.ViewerConfig
  camera_frustum_scale: 0.1
  default_composite_depth: true
  image_format: jpeg
  jpeg_quality: 75
  make_share_url: false
  max_num_display_images: 64
  num_rays_per_chunk: 32768
  quit_on_train_completion: false
  relative_log_filename: viewer_log_filename.txt
  websocket_host: 127.0.0.1
  websocket_port: null
  websocket_port_default: 7007
vis: viewer
