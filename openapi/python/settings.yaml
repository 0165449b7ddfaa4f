project_name_override: gradpipe-sdk
package_name_override: gradpipe_sdk
literal_enums: true
