"""The numbers that Kubernetes' protobuf gives to the fields of a pod that Trimtab reads. See `Schema` for the form."""

from trimtab.kube.schema import COMMON

_TERMS = "requiredDuringSchedulingIgnoredDuringExecution=1:{} preferredDuringSchedulingIgnoredDuringExecution=2:{}[]"

OWN = {
    "List": "metadata=1:ListMeta items=2:Pod",
    "ListMeta": "resourceVersion=2",
    "Pod": "metadata=1:Metadata spec=2:Spec status=3:Status",
    "Metadata": "name=1[] uid=5[] resourceVersion=6[] creationTimestamp=8:Times",
    "Spec": "volumes=1:Volume nodeName=10[]",
    "Volume": "name=1[]",
    "Status": "conditions=2:Condition startTime=7:Times",
    "Condition": "lastTransitionTime=4:Times",
    "Times": "seconds=1:int[]",
}
"""What tells a pod from its replicas. A parser merges the occurrences of a message that is not declared as a list, so
each field here comes out as one list of the values of all pods."""

SHARED = COMMON | {
    "List": "items=2:Pod[]",
    "Pod": "metadata=1:Metadata spec=2:Spec status=3:Status",
    "Metadata": "namespace=3 deletionTimestamp=9:Time labels=11{} annotations=12{} ownerReferences=13:Owner[]",
    "Owner": "kind=1? name=3? uid=4 apiVersion=5 controller=6:bool",
    "Spec": """
        volumes=1:Volume[] containers=2:Container[] restartPolicy=3 activeDeadlineSeconds=5:int nodeSelector=7{}
        hostNetwork=11:bool affinity=18:Affinity schedulerName=19 initContainers=20:Container[]
        tolerations=22:Toleration[] priorityClassName=24 priority=25:int preemptionPolicy=31 overhead=32:Quantity{}
        topologySpreadConstraints=33:Spread[] hostUsers=37:bool schedulingGates=38:Named[]
        resourceClaims=39:DeviceClaim[] resources=40:Resources workloadRef=42:WorkloadRef schedulingGroup=43:Group
        evictionResponders=44:Named[]""",
    "Container": """
        name=1 image=2 ports=6:Port[] resources=8:Resources volumeMounts=9:Mount[] restartPolicy=24
        restartPolicyRules=25:Rule[]""",
    "Mount": "bindMountOptions=8[]",
    "Port": "hostPort=2:int containerPort=3:int protocol=4 hostIP=5",
    "Rule": "action=1",
    "Resources": "limits=1:Quantity{} requests=2:Quantity{}",
    "Named": "name=1",
    "DeviceClaim": "name=1 resourceClaimName=3 resourceClaimTemplateName=4",
    "WorkloadRef": "name=1 podGroup=2 podGroupReplicaKey=3",
    "Group": "podGroupName=1",
    "Toleration": "key=1 operator=2 value=3 effect=4",
    "Affinity": "nodeAffinity=1:NodeAffinity podAffinity=2:PodAffinity podAntiAffinity=3:PodAffinity",
    "NodeAffinity": _TERMS.format("NodeSelector", "PreferredNodeTerm"),
    "NodeSelector": "nodeSelectorTerms=1:NodeTerm[]",
    "NodeTerm": "matchExpressions=1:Requirement[] matchFields=2:Requirement[]",
    "PreferredNodeTerm": "weight=1:int preference=2:NodeTerm",
    "Requirement": "key=1? operator=2? values=3[]",
    "LabelSelector": "matchLabels=1{} matchExpressions=2:Requirement[]",
    "PodAffinity": _TERMS.format("PodTerm[]", "PreferredPodTerm"),
    "PodTerm": """
        labelSelector=1:LabelSelector namespaces=2[] topologyKey=3? namespaceSelector=4:LabelSelector
        matchLabelKeys=5[] mismatchLabelKeys=6[]""",
    "PreferredPodTerm": "weight=1:int podAffinityTerm=2:PodTerm",
    "Spread": """
        maxSkew=1:int topologyKey=2? whenUnsatisfiable=3? labelSelector=4:LabelSelector minDomains=5:int
        nodeAffinityPolicy=6 nodeTaintsPolicy=7 matchLabelKeys=8[]""",
    "Volume": "source=2:Source*",
    "Source": """
        hostPath=1:Empty emptyDir=2:Empty gcePersistentDisk=3:Gce awsElasticBlockStore=4:Ebs iscsi=8:Iscsi
        persistentVolumeClaim=10:ClaimSource rbd=11:Rbd cinder=13:Cinder vsphereVolume=20:Vsphere azureDisk=22:Azure
        portworxVolume=24:Cinder csi=28:Csi ephemeral=29:Ephemeral image=30:Image""",
    "Image": "reference=1",
    "Empty": "",
    "Gce": "pdName=1 readOnly=4:bool",
    "Ebs": "volumeID=1 readOnly=4:bool",
    "Iscsi": "iqn=2 readOnly=6:bool",
    "Rbd": "monitors=1[] image=2 pool=4 readOnly=8:bool",
    "Cinder": "volumeID=1 readOnly=3:bool",
    "Vsphere": "volumePath=1",
    "Azure": "diskURI=2 readOnly=5:bool",
    "Csi": "driver=1 readOnly=2:bool",
    "ClaimSource": "claimName=1?",
    "Ephemeral": "volumeClaimTemplate=1:ClaimTemplate",
    "ClaimTemplate": "metadata=1:TemplateMetadata spec=2:ClaimSpec",
    "TemplateMetadata": "annotations=12{}",
    "ClaimSpec": """
        accessModes=1[] resources=2:Resources volumeName=3 selector=4:LabelSelector storageClassName=5? volumeMode=6
        volumeAttributesClassName=9?""",
    "Status": """
        phase=1 conditions=2:Condition[] reason=4 startTime=7:OwnTime containerStatuses=8:ContainerStatus[] qosClass=9
        initContainerStatuses=10:ContainerStatus[] nominatedNodeName=11
        ephemeralContainerStatuses=13:ContainerStatus[] resourceClaimStatuses=15:MadeClaim[]
        allocatedResources=19:Quantity{} resources=20:Resources nodeAllocatableResourceClaimStatuses=21:Claimed[]""",
    "Condition": "type=1? status=2 lastTransitionTime=4:OwnTime reason=5 message=6",
    "OwnTime": "nanos=2:int",  # always 0, and sent with every time that is set
    "Claimed": "containers=2[] resources=3:Quantity{} mapping=4:Mapped[] overhead=5:Overhead[]",
    "Mapped": "name=1 quantity=2:Quantity",
    "Overhead": "name=1 perPod=2:Quantity perContainer=3:Quantity",
    "ContainerStatus": """
        name=1 state=2:State lastState=3:State restartCount=5:int allocatedResources=10:Quantity{}
        resources=11:Resources""",
    "State": "waiting=1:Waiting terminated=3:Terminated",
    "Waiting": "reason=1",
    "Terminated": "exitCode=1:int reason=3",
    "MadeClaim": "name=1? resourceClaimName=2",
}
"""All the rest."""

OUTLINE = {
    name: SHARED[name]
    for name in (
        *("List", "Pod", "Metadata", "Spec", "Container", "Mount", "Volume", "Source"),
        *("Status", "Condition", "OwnTime", "ContainerStatus", "State", "Waiting", "Terminated"),
    )
}
"""The shared messages in which replicas differ by fields that are not read. The others are quicker to keep as bytes."""

PARTS = {"List": "items=2:bytes[]", "Pod": "metadata=1:bytes spec=2:bytes status=3:bytes"}
