BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('v3.2.0.a');
CREATE TABLE studies (
	study_id INTEGER NOT NULL, 
	study_name VARCHAR(512) NOT NULL, 
	PRIMARY KEY (study_id)
);
INSERT INTO "studies" VALUES(1,'mmasim');
CREATE TABLE study_directions (
	study_direction_id INTEGER NOT NULL, 
	direction VARCHAR(8) NOT NULL, 
	study_id INTEGER NOT NULL, 
	objective INTEGER NOT NULL, 
	PRIMARY KEY (study_direction_id), 
	UNIQUE (study_id, objective), 
	FOREIGN KEY(study_id) REFERENCES studies (study_id)
);
INSERT INTO "study_directions" VALUES(1,'MAXIMIZE',1,0);
INSERT INTO "study_directions" VALUES(2,'MINIMIZE',1,1);
CREATE TABLE study_system_attributes (
	study_system_attribute_id INTEGER NOT NULL, 
	study_id INTEGER, 
	"key" VARCHAR(512), 
	value_json TEXT, 
	PRIMARY KEY (study_system_attribute_id), 
	UNIQUE (study_id, "key"), 
	FOREIGN KEY(study_id) REFERENCES studies (study_id)
);
CREATE TABLE study_user_attributes (
	study_user_attribute_id INTEGER NOT NULL, 
	study_id INTEGER, 
	"key" VARCHAR(512), 
	value_json TEXT, 
	PRIMARY KEY (study_user_attribute_id), 
	UNIQUE (study_id, "key"), 
	FOREIGN KEY(study_id) REFERENCES studies (study_id)
);
INSERT INTO "study_user_attributes" VALUES(1,1,'mmasim','{"format_version": 2, "settings": {"objective": "pareto", "model": "build", "options": [], "changes": [], "init": null, "teacher": null, "data": "folder (16 images, label checksum e343abe2)", "size": "32x24", "recipe": {"format_version": 1, "epochs": 1, "batch_size": 4, "optimizer": "adamw", "learning_rate": 0.05, "momentum": 0.9, "weight_decay": 0, "warmup_steps": 0, "poly_power": 0.9, "validate_every": 0, "class_weight_offset": 1.1, "ohem_threshold": 0, "ohem_min_pixels": 0, "ohem_min_share": 0, "scales": [0.75, 1.0, 1.5], "crop": "", "flip": true, "color_jitter": 0.2, "lighting_noise": 0.1, "teacher_temperature": 2.0, "teacher_weight": 4.0}, "seed": 0, "space": [["depth", [1, 2, 3]]], "budget": [], "confident": false, "target": "tda4vm", "bits": 8, "tidl": "11.02", "timing": "board", "timed size": "640x480"}}');
CREATE TABLE trial_heartbeats (
	trial_heartbeat_id INTEGER NOT NULL, 
	trial_id INTEGER NOT NULL, 
	heartbeat DATETIME NOT NULL, 
	PRIMARY KEY (trial_heartbeat_id), 
	UNIQUE (trial_id), 
	FOREIGN KEY(trial_id) REFERENCES trials (trial_id)
);
CREATE TABLE trial_intermediate_values (
	trial_intermediate_value_id INTEGER NOT NULL, 
	trial_id INTEGER NOT NULL, 
	step INTEGER NOT NULL, 
	intermediate_value FLOAT, 
	intermediate_value_type VARCHAR(7) NOT NULL, 
	PRIMARY KEY (trial_intermediate_value_id), 
	UNIQUE (trial_id, step), 
	FOREIGN KEY(trial_id) REFERENCES trials (trial_id)
);
CREATE TABLE trial_params (
	param_id INTEGER NOT NULL, 
	trial_id INTEGER, 
	param_name VARCHAR(512), 
	param_value FLOAT, 
	distribution_json TEXT, 
	PRIMARY KEY (param_id), 
	UNIQUE (trial_id, param_name), 
	FOREIGN KEY(trial_id) REFERENCES trials (trial_id)
);
INSERT INTO "trial_params" VALUES(1,1,'depth',2.0,'{"name": "IntDistribution", "attributes": {"log": false, "step": 1, "low": 0, "high": 2}}');
INSERT INTO "trial_params" VALUES(2,2,'depth',1.0,'{"name": "IntDistribution", "attributes": {"log": false, "step": 1, "low": 0, "high": 2}}');
CREATE TABLE trial_system_attributes (
	trial_system_attribute_id INTEGER NOT NULL, 
	trial_id INTEGER, 
	"key" VARCHAR(512), 
	value_json TEXT, 
	PRIMARY KEY (trial_system_attribute_id), 
	UNIQUE (trial_id, "key"), 
	FOREIGN KEY(trial_id) REFERENCES trials (trial_id)
);
INSERT INTO "trial_system_attributes" VALUES(1,1,'fixed_params','{"depth": 2}');
CREATE TABLE trial_user_attributes (
	trial_user_attribute_id INTEGER NOT NULL, 
	trial_id INTEGER, 
	"key" VARCHAR(512), 
	value_json TEXT, 
	PRIMARY KEY (trial_user_attribute_id), 
	UNIQUE (trial_id, "key"), 
	FOREIGN KEY(trial_id) REFERENCES trials (trial_id)
);
INSERT INTO "trial_user_attributes" VALUES(1,1,'checkpoint','"run-62c519a5/best.pt"');
INSERT INTO "trial_user_attributes" VALUES(2,1,'candidate','{"options": {"depth": 3}, "time_us": 950.884, "complete": true, "parameters": 1443, "macs": 106905600, "budget_use": 0, "fits": true, "timing": "board", "board_time_us": 1033.084, "arm_time_us": 0.0, "call_time_us": 3542.00656, "call_time_interval_us": [2641.1734881882558, 4750.089506497727], "ranked_time_interval_us": [863.888818330947, 1235.416558716405]}');
INSERT INTO "trial_user_attributes" VALUES(3,1,'miou','22.71473780287542');
INSERT INTO "trial_user_attributes" VALUES(4,2,'checkpoint','"run-63077392/best.pt"');
INSERT INTO "trial_user_attributes" VALUES(5,2,'candidate','{"options": {"depth": 2}, "time_us": 777.814, "complete": true, "parameters": 851, "macs": 62668800, "budget_use": 0, "fits": true, "timing": "board", "board_time_us": 846.314, "arm_time_us": 0.0, "call_time_us": 3355.23656, "call_time_interval_us": [2469.003279337527, 4559.577732347617], "ranked_time_interval_us": [695.0614216458638, 1030.4807090285187]}');
CREATE TABLE trial_values (
	trial_value_id INTEGER NOT NULL, 
	trial_id INTEGER NOT NULL, 
	objective INTEGER NOT NULL, 
	value FLOAT, 
	value_type VARCHAR(7) NOT NULL, 
	PRIMARY KEY (trial_value_id), 
	UNIQUE (trial_id, objective), 
	FOREIGN KEY(trial_id) REFERENCES trials (trial_id)
);
INSERT INTO "trial_values" VALUES(1,1,0,2.27147378028754189918e+01,'FINITE');
INSERT INTO "trial_values" VALUES(2,1,1,1033.084,'FINITE');
CREATE TABLE trials (
	trial_id INTEGER NOT NULL, 
	number INTEGER, 
	study_id INTEGER, 
	state VARCHAR(8) NOT NULL, 
	datetime_start DATETIME, 
	datetime_complete DATETIME, 
	PRIMARY KEY (trial_id), 
	FOREIGN KEY(study_id) REFERENCES studies (study_id)
);
INSERT INTO "trials" VALUES(1,0,1,'COMPLETE','2027-01-04 17:34:35.834572','2027-01-04 17:34:40.612098');
INSERT INTO "trials" VALUES(2,1,1,'RUNNING','2027-01-04 17:34:40.683300',NULL);
CREATE TABLE version_info (
	version_info_id INTEGER NOT NULL, 
	schema_version INTEGER, 
	library_version VARCHAR(256), 
	PRIMARY KEY (version_info_id), 
	CHECK (version_info_id=1)
);
INSERT INTO "version_info" VALUES(1,12,'5.1.0');
CREATE UNIQUE INDEX ix_studies_study_name ON studies (study_name);
CREATE INDEX ix_trials_study_id ON trials (study_id);
COMMIT;
