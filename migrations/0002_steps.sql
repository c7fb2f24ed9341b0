-- Every task of format 1 is an edit.
UPDATE task_details SET spec = json_set(spec, '$.kind', 'edit');
